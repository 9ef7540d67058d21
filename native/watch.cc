#include <poll.h>
#include <sys/eventfd.h>

#include <mutex>
#include <set>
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

// So that a steady stream of events cannot hold back the callback.
constexpr int kMaxEventsPerDrain = 1024;

constexpr size_t kEventBytes = 32 * 1024;

struct Changes {
  std::set<uint32_t> devices;
  bool overrun = false;

  bool empty() const { return devices.empty() && !overrun; }
};

uint32_t deviceOfRouteEvent(const nlmsghdr* event) {
  const void* header = mnl_nlmsg_get_payload(event);
  if (event->nlmsg_type == RTM_NEWLINK || event->nlmsg_type == RTM_DELLINK)
    return static_cast<const ifinfomsg*>(header)->ifi_index;
  if (event->nlmsg_type == RTM_NEWADDR || event->nlmsg_type == RTM_DELADDR)
    return static_cast<const ifaddrmsg*>(header)->ifa_index;
  // Otherwise each check of a device would cause the next.
  if (event->nlmsg_type == RTM_NEWQDISC && event->nlmsg_seq == kQuerySequence)
    return 0;
  if (event->nlmsg_type == RTM_NEWTFILTER || event->nlmsg_type == RTM_DELTFILTER ||
      event->nlmsg_type == RTM_NEWQDISC || event->nlmsg_type == RTM_DELQDISC) {
    // A filter of a shared block names no device.
    const int index = static_cast<const tcmsg*>(header)->tcm_ifindex;
    return index > 0 ? index : 0;
  }
  return 0;
}

// Only the device's index is taken from an event. The caller reads that device afresh.
void drain(int fd, uint32_t (*deviceOf)(const nlmsghdr*), Changes& changes) {
  alignas(nlmsghdr) char buffer[kEventBytes];
  for (int i = 0; i < kMaxEventsPerDrain; i++) {
    int left = recv(fd, buffer, sizeof buffer, MSG_DONTWAIT);
    if (left < 0 && errno != ENOBUFS)
      return;
    const auto* event = reinterpret_cast<const nlmsghdr*>(buffer);
    for (; mnl_nlmsg_ok(event, left); event = mnl_nlmsg_next(event, &left)) {
      if (const uint32_t index = deviceOf(event))
        changes.devices.insert(index);
    }
    // Events were dropped, or one was too long for the buffer.
    changes.overrun |= left != 0;
  }
}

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
      Changes seen;
      drain(waits[1].fd, deviceOfRouteEvent, seen);
      drain(waits[2].fd, deviceOfXdpEvent, seen);
      if (!seen.empty() && queue(seen) && wake_.NonBlockingCall() != napi_ok)
        return;
    }
  }

  // True if a call is needed. At most one is queued, and later events join it.
  bool queue(Changes& seen) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const bool first = pending_.empty();
    pending_.devices.merge(seen.devices);
    pending_.overrun |= seen.overrun;
    return first;
  }

  Changes takePending() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return std::exchange(pending_, {});
  }

  static void deliver(Napi::Env env, Napi::Function onChange, Listener* listener, void*) {
    // A call can still be queued after close, or when the environment is gone.
    if (env == nullptr || !listener->thread_.joinable())
      return;
    const Changes changes = listener->takePending();
    try {
      const Napi::Array indexes = Napi::Array::New(env);
      for (const uint32_t index : changes.devices)
        append(indexes, Napi::Number::New(env, index));
      onChange.Call({Napi::Boolean::New(env, changes.overrun), indexes});
    } catch (const Napi::Error& error) {
      // Node would only warn. Make it an uncaught exception, as from any other callback.
      napi_fatal_exception(env, error.Value());
    }
  }

  using Wake = Napi::TypedThreadSafeFunction<Listener, void, deliver>;

  // Joining the IPv6 group succeeds on a kernel without IPv6 too.
  RouteSocket socket_ =
      openRouteSocket(RTMGRP_LINK | RTMGRP_TC | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR);
  RouteSocket xdpSocket_ = openXdpEvents();
  const Fd quit_{check(eventfd(0, EFD_CLOEXEC), "create an eventfd")};
  std::mutex mutex_;
  Changes pending_;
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
