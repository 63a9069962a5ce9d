// CANN's operator compiler, as far as it touches the disk. The places are those in CANN's reference for ASCEND_WORK_PATH
// and ASCEND_CACHE_PATH, which in some releases must exist. vllm-ascend issue 433 shows that a refusal is fatal.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static int make_folder(char *path, const char *parent, const char *name) {
  sprintf(path, "%s/%s", parent, name);
  if ((mkdir(path, 0750) == 0 || errno == EEXIST) && access(path, W_OK) == 0) return 1;
  perror(path);
  return 0;
}

// Returns 1 if it compiled the kernel, 0 if the cache had it, and -1 if it could not start.
int standInCompile(const char *kernel) {
  char meta[4096], data[4096], cache[4096], file[4096];
  const char *work = getenv("ASCEND_WORK_PATH"), *shared = getenv("ASCEND_CACHE_PATH");
  if (!make_folder(meta, work ? work : ".", "kernel_meta")) return -1;
  if (!shared && !make_folder(data, getenv("HOME"), "atc_data")) return -1;
  if (!make_folder(cache, shared ? shared : data, "kernel_cache")) return -1;
  sprintf(file, "%s/%s.o", cache, kernel);
  if (access(file, R_OK) == 0) return 0;
  FILE *made = fopen(file, "w");
  return made && fclose(made) == 0 ? 1 : -1;
}
