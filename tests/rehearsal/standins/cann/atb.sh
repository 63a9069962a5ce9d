# Without the argument, the real script asks a torch that a base image does not have.
[ "$1" = --cxx_abi=1 ] || return 1
export ATB_HOME_PATH=/usr/local/Ascend/nnal/atb/latest/atb/cxx_abi_1
export LD_LIBRARY_PATH=$ATB_HOME_PATH/lib:$LD_LIBRARY_PATH
