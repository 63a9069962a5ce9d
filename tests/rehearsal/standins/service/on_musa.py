import os

import torchada._cpp_ops
from torch_musa.utils import musa_extension


def compiled():
    os.close(os.open("/dev/mtgpu.0", os.O_RDWR))
    own = musa_extension.load("own", [__file__], ["--offload-arch=mp_31"])
    return [
        name for name, module in {"torchada": torchada._cpp_ops.get_module(), "own": own}.items() if module.was_rebuilt
    ]
