from triton.backends.driver import DriverBase


class NPUUtils:
    def get_arch(self):
        raise RuntimeError("no NPU")


class NPUDriver(DriverBase):
    is_active = staticmethod(lambda: False)
    map_python_to_cpp_type = get_current_target = get_active_torch_device = get_benchmarker = None
