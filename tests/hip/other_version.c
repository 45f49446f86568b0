// Linked over HIP 6, this makes it say that it is of version MAJOR, and keep a failure as the last
// error until that is read, as HIP 7 does. It sees a failure only if it is peeked at before the next call.
#include <dlfcn.h>

static _Thread_local int last_error;

int hipRuntimeGetVersion(int* version) {
  *version = MAJOR * 10000000 + 100000;
  return 0;
}

int hipPeekAtLastError(void) {
  int (*take)(void) = dlsym(dlopen("libamdhip64.so.6", RTLD_LAZY), "hipGetLastError");
  int error = take();
  if (error != 0 && error != 600) last_error = error;
  return last_error;
}

int hipGetLastError(void) {
  int error = hipPeekAtLastError();
  last_error = 0;
  return error;
}
