"""YAML that Compose and Kubernetes read alike."""

import re
from typing import Any

import yaml


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        words_only = all(isinstance(item, str) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=words_only)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Readers differ on what is a number (1e3, 0o7), so whatever starts like one is quoted."""
        return self.represent_scalar("tag:yaml.org,2002:str", data, '"' if re.match(r"[-+.]?\d", data) else None)


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(comment: str, *documents: dict[str, Any]) -> str:
    head = "".join(f"# {line}".rstrip() + "\n" for line in comment.splitlines())
    return head + yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=1000, allow_unicode=True)
