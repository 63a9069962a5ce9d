home=$(realpath "$(dirname "${BASH_SOURCE[0]}")/latest")
export ASCEND_HOME_PATH=$home ASCEND_TOOLKIT_HOME=$home ASCEND_OPP_PATH=$home/opp
export PATH=$home/bin:$PATH PYTHONPATH=$home/python/site-packages:$PYTHONPATH
export LD_LIBRARY_PATH=$home/lib64:$LD_LIBRARY_PATH
# The worst that a script could do where it sees no driver: put the stubs in front of where the driver will be.
[ -e /usr/local/Ascend/driver ] || LD_LIBRARY_PATH=$home/devlib:$LD_LIBRARY_PATH
