"""The [answers] table."""

from typing import Annotated

from kiln.util.toml import Table, key


class Answers(Table):
    requests: Annotated[
        str | None, key("JSON lines to send to the default server. Default: OpenAI-style requests.", path="file")
    ] = None
    ignore: Annotated[list[str], key("JSON keys that may differ, at any depth.")] = []
    tolerance: Annotated[float | None, key("The relative error that numbers may have. Default: 0.03.")] = None

    def __post_init__(self) -> None:
        if self.tolerance is not None and not 1e-5 <= self.tolerance < 1:
            raise ValueError("`tolerance` is a relative error, from 0.00001 to below 1, as in 0.05")
