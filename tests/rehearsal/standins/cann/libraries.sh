# Compiled in the image, so that they suit its platform. $1 is the source of libascendcl; the others are empty.
set -eu
library() {
    path=$1
    shift
    mkdir -p "${path%/*}"
    cc -shared -fPIC -w "-Wl,-soname,${path##*/},--no-as-needed" -o "$path" "$@" -xc /dev/null
}
cann=/usr/local/Ascend/cann-8.5.0
library $cann/devlib/libascend_hal.so
library $cann/lib64/libascendcl.so $cann/devlib/libascend_hal.so "$1"
for name in hccl acl_op_compiler acl_tdt_channel ge_runner graph fmk_parser ascend_protobuf; do
    library $cann/lib64/lib$name.so
done
library /usr/local/Ascend/nnal/atb/latest/atb/cxx_abi_1/lib/libatb.so
