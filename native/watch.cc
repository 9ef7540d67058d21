#include <poll.h>
#include <sys/eventfd.h>

#include <atomic>
#include <system_error>
#include <thread>

#include "addon.h"
#include "handle.h"
#include "netlink.h"
#include "system.h"
#include "xdp.h"

// N-API cannot put a descriptor on the event loop and its headers do not include libuv's, so a
// thread waits on the sockets.
namespace fairlead {
namespace {

constexpr unsigned kChanged = 1;
constexpr unsigned kOverrun = 2;
// So that a steady stream of events cannot hold back the callback.
constexpr int kMaxEventsPerDrain = 1024;

// Shared by the handle and the thread-safe function: at exit, either may be finalized first.
class Listener {
 public:
  static std::shared_ptr<Listener> start(Napi::Function onChange) {
    auto listener = std::make_shared<Listener>();
    listener->wake_ = Wake::New(onChange.Env(), onChange, "watchLinks", 0, 1, listener.get(),
                                [listener](Napi::Env, void*, Listener*) { listener->join(); });
    try {
      listener->thread_ = std::thread(&Listener::run, listener.get());
    } catch (const std::system_error& error) {
      listener->wake_.Release();
      throw systemFailure(error.code().value(), "start a thread to watch the network devices");
    }
    return listener;
  }

  void stop() {
    if (join())
      wake_.Release();
  }

 private:
  // False if the thread had already been joined.
  bool join() {
    if (!thread_.joinable())
      return false;
    eventfd_write(quit_.get(), 1);
    thread_.join();
    socket_.reset();
    xdpSocket_.reset();
    return true;
  }

  void run() {
    // A negative descriptor is never ready, and has nothing to drain.
    pollfd waits[] = {{quit_.get(), POLLIN, 0},
                      {mnl_socket_get_fd(socket_.get()), POLLIN, 0},
                      {xdpSocket_ ? mnl_socket_get_fd(xdpSocket_.get()) : -1, POLLIN, 0}};
    for (;;) {
      if (poll(waits, 3, -1) < 0)
        continue;
      if (waits[0].revents)
        return;
      // At most one call is queued. Later events join it.
      const unsigned seen = drain(waits[1].fd) | drain(waits[2].fd);
      if (seen && pending_.fetch_or(seen) == 0 && wake_.NonBlockingCall() != napi_ok)
        return;
    }
  }

  // The content is not needed: the caller lists links and addresses again.
  static unsigned drain(int fd) {
    unsigned seen = 0;
    for (int i = 0; i < kMaxEventsPerDrain; i++) {
      char ignored;
      if (recv(fd, &ignored, sizeof ignored, MSG_DONTWAIT) >= 0)
        seen |= kChanged;
      else if (errno == ENOBUFS)
        seen |= kOverrun;
      else
        break;
    }
    return seen;
  }

  static void deliver(Napi::Env env, Napi::Function onChange, Listener* listener, void*) {
    // A call can still be queued after close, or when the environment is gone.
    if (env == nullptr || !listener->thread_.joinable())
      return;
    const bool overrun = listener->pending_.exchange(0) & kOverrun;
    try {
      onChange.Call({Napi::Boolean::New(env, overrun)});
    } catch (const Napi::Error& error) {
      // Node would only warn. Make it an uncaught exception, as from any other callback.
      napi_fatal_exception(env, error.Value());
    }
  }

  using Wake = Napi::TypedThreadSafeFunction<Listener, void, deliver>;

  // Joining the IPv6 group succeeds on a kernel without IPv6 too.
  RouteSocket socket_ = openRouteSocket(RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR);
  RouteSocket xdpSocket_ = openXdpEvents();
  const Fd quit_{check(eventfd(0, EFD_CLOEXEC), "create an eventfd")};
  std::atomic<unsigned> pending_{0};
  Wake wake_;
  std::thread thread_;
};

struct Watch : Resource {
  static constexpr const char* kName = "Watch";
  explicit Watch(Napi::Function onChange) : listener(Listener::start(onChange)) {}
  ~Watch() override { listener->stop(); }

  const std::shared_ptr<Listener> listener;
};

Napi::Value watchLinks(const Call& call) {
  if (!call[0].IsFunction())
    throw wrongType("onChange", "a function");
  return wrap(call.Env(), std::make_unique<Watch>(call[0].As<Napi::Function>()),
              Lifetime::UntilClosed);
}

}  // namespace

void exportWatch(Napi::Object exports) {
  defineClass(exports.Env(), Watch::kName, {});
  defineMethods(exports, {{"watchLinks", watchLinks}});
}

}  // namespace fairlead
