"""The patches that every vendor gets."""

from kiln_compat._activation import Patch
from kiln_compat._devices import Device


def patches_for(device: Device, *own: Patch, alters_compiled_code: bool = False) -> list[Patch]:
    """A vendor's own patches among the common ones, in the order in which they are applied."""

    def load_kernels() -> str:
        from kiln_compat._ops import kernels

        return kernels.load(device)

    def route_multinomial() -> str:
        from kiln_compat import _overrides

        return _overrides.route_multinomial_through_sample(device)

    def extend_cache_key() -> str:
        from kiln_compat import _cache_key

        return _cache_key.extend(device)

    after = ("torch", device.plugin) if device.plugin else ("torch",)
    patches = [Patch(f"{device.type}_kernels", load_kernels, after=after), *own]
    if device.has_kernels:
        patches.append(Patch("fast_multinomial", route_multinomial, after=after, opt_in=True))
    if alters_compiled_code:
        patches.append(Patch("compile_cache_key", extend_cache_key, after=(*after, "torch._inductor.codecache")))
    return patches
