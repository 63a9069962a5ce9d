# Compiled in the image, so that they suit its platform. $1 is CANN's folder. Those with no source are empty.
set -eu
library() {
    path=$1
    shift
    mkdir -p "${path%/*}"
    cc -shared -fPIC -w "-Wl,-soname,${path##*/},--no-as-needed" -o "$path" "$@" -xc /dev/null
}
cann=$1
library $cann/devlib/libascend_hal.so
library $cann/lib64/libascendcl.so $cann/devlib/libascend_hal.so /tmp/ascendcl.c
library $cann/lib64/libacl_op_compiler.so /tmp/op_compiler.c
for name in hccl acl_tdt_channel ge_runner graph fmk_parser ascend_protobuf; do
    library $cann/lib64/lib$name.so
done
library /usr/local/Ascend/nnal/atb/latest/atb/cxx_abi_1/lib/libatb.so
