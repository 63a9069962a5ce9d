from triton.backends.compiler import BaseBackend


class MTGPUBackend(BaseBackend):
    """Has the vendor backend's name, and compiles nothing."""

    supports_target = staticmethod(lambda target: target.backend == "musa")
    hash = parse_options = add_stages = load_dialects = get_module_map = None
