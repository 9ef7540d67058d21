#include "addon.h"

#include "errors.h"

static Napi::Object initAddon(Napi::Env, Napi::Object exports) {
  using namespace fairlead;
  LibbpfLog::install();
  exportConntrack(exports);
  exportDevices(exports);
  exportLink(exports);
  exportMap(exports);
  exportNftables(exports);
  exportObject(exports);
  exportProgram(exports);
  exportRing(exports);
  exportRoutes(exports);
  exportSockets(exports);
  exportSystem(exports);
  exportTc(exports);
  exportWatch(exports);
  exportXdp(exports);
  return exports;
}

NODE_API_MODULE(fairlead, initAddon)
