"""Takes a kernel through upstream's front end, and hands it to bishengir-compile as triton-ascend's last stage does."""

import dataclasses
import subprocess

from triton.backends.compiler import BaseBackend


@dataclasses.dataclass(frozen=True)
class NPUOptions:
    debug: bool = False
    sanitize_overflow: bool = False
    num_warps: int = 4
    allowed_dot_input_precisions: tuple = ("ieee", "hf32")
    default_dot_input_precision: str = "ieee"
    max_num_imprecise_acc_default: int = 0
    supported_fp8_dtypes: tuple = ()
    deprecated_fp8_dot_operand_dtypes: tuple = ()
    set_workspace_multibuffer: int | None = None

    def hash(self):
        return repr(self)


class AscendBackend(BaseBackend):
    binary_ext = "npubin"
    supports_target = staticmethod(lambda target: target.backend == "npu")

    def hash(self):
        return str(self.target)

    def parse_options(self, options):
        return NPUOptions(**{name: options[name] for name in NPUOptions.__dataclass_fields__ if name in options})

    def add_stages(self, stages, options, language):
        stages["ttir"] = lambda module, metadata: module
        stages["npubin"] = lambda module, metadata: subprocess.run(["bishengir-compile", "-o", "kernel"]).stdout

    def get_codegen_implementation(self, options):
        return {"min_dot_size": lambda left, right: (1, 1, 1)}

    def get_module_map(self):
        return {}

    def load_dialects(self, context):
        pass
