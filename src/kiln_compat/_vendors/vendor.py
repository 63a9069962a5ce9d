"""What the rest of the package may know about a vendor."""

from kiln_compat._activation import Patch


class Vendor:
    def __init__(
        self,
        device: str,
        dispatch_key: str,
        *,
        plugin: str | None = None,
        has_kernels: bool = True,
        assert_async_waits: bool = False,
        patches: tuple[Patch, ...] = (),
        alters_compiled_code: bool = False,
    ) -> None:
        self.device = device  # torch's device type
        self.dispatch_key = dispatch_key
        self.plugin = plugin  # the module that teaches torch this device
        self.has_kernels = has_kernels  # whether ops/ can be built for it
        self.assert_async_waits = assert_async_waits  # whether torch._assert_async is a host sync after all
        after = ("torch", plugin) if plugin else ("torch",)
        self.patches = [Patch(f"{device}_kernels", self._load_kernels, after=after), *patches]
        if has_kernels:
            self.patches.append(Patch("fast_multinomial", self._route_multinomial, after=after, opt_in=True))
        if alters_compiled_code:
            after_inductor = (*after, "torch._inductor.codecache")
            self.patches.append(Patch("compile_cache_key", self._extend_cache_key, after=after_inductor))

    def _load_kernels(self) -> str:
        from kiln_compat import _kernels

        return _kernels.load(self)

    def _route_multinomial(self) -> str:
        from kiln_compat import _overrides

        return _overrides.route_multinomial_through_sample(self)

    def _extend_cache_key(self) -> str:
        from kiln_compat import _cache_key

        return _cache_key.extend(self)
