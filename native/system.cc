#include "system.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/socket.h>

#include "addon.h"
#include "pinnable.h"

namespace fairlead {
namespace {

struct Lock : Resource {
  static constexpr const char* kName = "Lock";
  explicit Lock(Fd descriptor) : fd(std::move(descriptor)) {}

  const Fd fd;
};

Napi::Value takeLock(const Call& call) {
  const std::string path = toText(call[0], "path");
  // O_NONBLOCK, or opening a FIFO would hang.
  Fd fd(check(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC), "open", path));
  check(flock(fd.get(), LOCK_EX | LOCK_NB), "lock", path);
  return wrap(call.Env(), std::make_unique<Lock>(std::move(fd)), Lifetime::UntilClosed);
}

Napi::Value netnsCookie(const Call& call) {
  const Fd fd(check(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "open a socket"));
  uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  check(getsockopt(fd.get(), SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size),
        "read the network namespace's cookie");
  return Napi::BigInt::New(call.Env(), cookie);
}

Napi::Value countPossibleCpus(const Call& call) {
  return Napi::Number::New(call.Env(), possibleCpus());
}

Napi::Value hasHungUp(const Call& call) {
  pollfd entry{static_cast<int>(toInteger(call[0], "descriptor", 0, INT32_MAX)), 0, 0};
  const bool closed = poll(&entry, 1, 0) > 0 && (entry.revents & (POLLERR | POLLHUP));
  return Napi::Boolean::New(call.Env(), closed);
}

}  // namespace

int possibleCpus() {
  return check(libbpf_num_possible_cpus(), "read /sys/devices/system/cpu/possible");
}

void exportSystem(Napi::Object exports) {
  defineClass(exports.Env(), Lock::kName, {});
  defineMethods(exports, {{"possibleCpus", countPossibleCpus},
                          {"netnsCookie", netnsCookie},
                          {"lock", takeLock},
                          {"hasHungUp", hasHungUp}});
}

}  // namespace fairlead
