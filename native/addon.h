#pragma once

#include <napi.h>
// All sources are compiled as one, and the kernel's headers must come after this.
#include <netinet/in.h>

// Each adds its part of the interface in src/native.ts.
namespace fairlead {

void exportConntrack(Napi::Object exports);
void exportDevices(Napi::Object exports);
void exportLink(Napi::Object exports);
void exportMap(Napi::Object exports);
void exportNftables(Napi::Object exports);
void exportObject(Napi::Object exports);
void exportProgram(Napi::Object exports);
void exportRing(Napi::Object exports);
void exportRoutes(Napi::Object exports);
void exportSockets(Napi::Object exports);
void exportSystem(Napi::Object exports);
void exportTc(Napi::Object exports);
void exportWatch(Napi::Object exports);
void exportXdp(Napi::Object exports);

}  // namespace fairlead
