export PATH=$ASCEND_HOME_PATH/tools/bishengir/bin:$PATH
