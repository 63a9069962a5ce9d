"""Spares a starting server the garbage collector's full passes, which scan all that has been imported so far."""

from kiln_compat._activation import NotApplicable, Patch

_OBJECTS = 1_000_000  # more than torch, Inductor and Transformers make between them
_USUAL = 10  # Python's third threshold


def _postpone() -> str:
    import gc

    young, middle, old = gc.get_threshold()
    if old != _USUAL or not young * middle:
        raise NotApplicable("the garbage collector's thresholds are not the usual ones")
    postponed = max(_OBJECTS // (young * middle), old)

    class Restorer:
        """Garbage that only a full pass finds. A callback would run in every pass, where Dynamo could see it."""

        def __init__(self) -> None:
            self.cycle = self
            gc.collect(1)  # which moves it among the old objects

        def __del__(self) -> None:
            if gc.get_threshold()[2] == postponed:
                gc.set_threshold(*gc.get_threshold()[:2], old)

    gc.set_threshold(young, middle, postponed)
    Restorer()
    return "the garbage collector's next full pass waits for a million new objects, or for gc.collect()"


PATCH = Patch("late_full_collection", _postpone, after=("torch",))
