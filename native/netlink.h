#pragma once

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace fairlead {

using RouteSocket = std::unique_ptr<mnl_socket, int (*)(mnl_socket*)>;

// The sequence number of a query whose answer older kernels send to every listener, as if something
// had changed.
constexpr uint32_t kQuerySequence = 0xfa171ead;

// `groups` is a mask of RTMGRP_*.
RouteSocket openRouteSocket(unsigned groups, int bus = NETLINK_ROUTE);

// Throws the error that NLMSG_ERROR or NLMSG_DONE reports, if any. `action` completes "cannot ...".
void checkOutcome(const nlmsghdr* message, const std::string& action);

// A run of netlink attributes. What is absent or malformed reads as nothing.
class Attributes {
 public:
  Attributes() = default;
  Attributes(const nlmsghdr* message, size_t headerSize);

  const nlattr* find(uint16_t type) const;
  Attributes nested(uint16_t type) const;
  // For a list, in which every attribute is a nested one.
  std::vector<Attributes> items() const;
  std::optional<uint32_t> number(uint16_t type) const;
  std::optional<std::string> text(uint16_t type) const;
  std::optional<std::string> address(uint16_t type, int family) const;

 private:
  explicit Attributes(const nlattr* nest);

  const char* begin_ = nullptr;
  const char* end_ = nullptr;
};

// A copy of one message from the kernel.
class Reply {
 public:
  explicit Reply(const nlmsghdr* message);

  template <typename Header>
  const Header& header() const {
    return *static_cast<const Header*>(mnl_nlmsg_get_payload(message()));
  }

  template <typename Header>
  Attributes attributes() const {
    return Attributes(message(), sizeof(Header));
  }

  const nlmsghdr* message() const { return reinterpret_cast<const nlmsghdr*>(bytes_.data()); }

 private:
  std::vector<char> bytes_;
};

using IsLast = bool (*)(const Reply&);

// One netlink request. Each has a socket of its own, so none can meet another's replies.
class Request {
 public:
  Request(uint16_t type, uint16_t flags);

  nlmsghdr* message() { return reinterpret_cast<nlmsghdr*>(buffer_); }

  template <typename Header>
  Header& putHeader() {
    return *static_cast<Header*>(mnl_nlmsg_put_extra_header(message(), sizeof(Header)));
  }

  // The replies, all from one consistent dump. `action` completes "cannot ..." in a Failure.
  // A dump is broken off after a reply for which `isLast` holds.
  std::vector<Reply> send(const std::string& action, int bus = NETLINK_ROUTE,
                          IsLast isLast = nullptr);

 private:
  // Every request holds a few attributes of bounded size.
  alignas(nlmsghdr) char buffer_[512] = {};
};

}  // namespace fairlead
