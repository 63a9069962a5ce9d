"""Where an alias in a registry has been on one platform. A move is written down here before it is made."""

from dataclasses import dataclass

import msgspec

from kiln.registry.manifests import Artifact
from kiln.registry.oras import Repository
from kiln.release.tags import History, Move
from kiln.util.errors import BadInput
from kiln.util.platforms import Platform

_MEDIA_TYPE = "application/vnd.torchkiln.history.v1+json"


@dataclass(frozen=True)
class Journal:
    """Each platform has its own, so machines that ship different platforms never write the same one."""

    repository: Repository
    alias: str
    platform: Platform

    @property
    def _tag(self) -> str:
        return f"_history.{self.alias}.{self.platform.arch}"

    def written(self) -> list[Move]:
        """Oldest first. The last may be under way, or have been killed."""
        manifest, where = self.repository.manifest(self._tag), self.repository.reference(self._tag)
        if manifest is None:
            return []
        try:
            return History.parse(self.repository.blob(manifest.content["layers"][0]), where).moves
        except LookupError as error:
            raise BadInput("history.invalid", f"{where} holds no history", "Delete it.") from error

    def made(self, current: str | None) -> list[Move]:
        """The moves that happened, given the digest that the alias holds."""
        return _made(self.written(), current)

    def announce(self, move: Move) -> None:
        """Make this the last word. An earlier move that never happened is taken back."""
        written = self.written()
        moves = _made(written, move.previous)
        if move.previous != move.digest or (moves and moves[-1].digest != move.digest):
            moves = [*moves, move]
        if moves != written:
            artifact = Artifact(_MEDIA_TYPE, "history.json", msgspec.json.encode(History(moves)))
            self.repository.put_artifact(artifact, self._tag)


def _made(moves: list[Move], current: str | None) -> list[Move]:
    return moves[:-1] if moves and moves[-1].previous == current != moves[-1].digest else moves
