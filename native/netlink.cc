#include "netlink.h"

#include <arpa/inet.h>
#include <unistd.h>

#include "errors.h"

namespace fairlead {
namespace {

constexpr size_t kReceiveBytes = 64 * 1024;
constexpr int kMaxDumpAttempts = 50;
constexpr useconds_t kDumpRetryPause = 1000;

// Nothing if a change interrupted the dump, which may then have skipped entries.
std::optional<std::vector<Reply>> exchange(const nlmsghdr* request, const std::string& action,
                                           int bus, IsLast isLast) {
  const RouteSocket socket = openRouteSocket(0, bus);
  // Ask for the kernel's reason in words, and for no copy of the request in front of it. Without
  // strict checking, a dump ignores the device that the request names.
  int on = 1;
  for (const int option : {NETLINK_EXT_ACK, NETLINK_CAP_ACK, NETLINK_GET_STRICT_CHK})
    check(mnl_socket_setsockopt(socket.get(), option, &on, sizeof on), action.c_str());
  check(mnl_socket_sendto(socket.get(), request, request->nlmsg_len), action.c_str());

  std::vector<char> buffer(kReceiveBytes);
  std::vector<Reply> replies;
  for (;;) {
    int left =
        check(TEMP_FAILURE_RETRY(mnl_socket_recvfrom(socket.get(), buffer.data(), buffer.size())),
              action.c_str());
    const auto* message = reinterpret_cast<const nlmsghdr*>(buffer.data());
    for (; mnl_nlmsg_ok(message, left); message = mnl_nlmsg_next(message, &left)) {
      if (message->nlmsg_flags & NLM_F_DUMP_INTR)
        return std::nullopt;
      if (message->nlmsg_type == NLMSG_ERROR || message->nlmsg_type == NLMSG_DONE) {
        checkOutcome(message, action);
        return replies;
      }
      if (message->nlmsg_type < NLMSG_MIN_TYPE)
        continue;
      replies.emplace_back(message);
      if (isLast && isLast(replies.back()))
        return replies;
    }
  }
}

}  // namespace

// NLMSG_ERROR and NLMSG_DONE both start with an error number, which is 0 for success.
void checkOutcome(const nlmsghdr* message, const std::string& action) {
  if (mnl_nlmsg_get_payload_len(message) < sizeof(int))
    return;
  const int error = *static_cast<const int*>(mnl_nlmsg_get_payload(message));
  if (error >= 0)
    return;
  Failure failure = systemFailure(-error, action);
  if (message->nlmsg_flags & NLM_F_ACK_TLVS) {
    const size_t header = message->nlmsg_type == NLMSG_ERROR ? sizeof(nlmsgerr) : sizeof(int);
    if (const auto reason = Attributes(message, header).text(NLMSGERR_ATTR_MSG))
      failure.message += " (" + *reason + ")";
  }
  throw failure;
}

RouteSocket openRouteSocket(unsigned groups, int bus) {
  RouteSocket socket(mnl_socket_open2(bus, SOCK_CLOEXEC), mnl_socket_close);
  check(socket ? 0 : -1, "open a netlink socket");
  check(mnl_socket_bind(socket.get(), groups, MNL_SOCKET_AUTOPID), "bind a netlink socket");
  return socket;
}

Attributes::Attributes(const nlmsghdr* message, size_t headerSize)
    : begin_(static_cast<const char*>(mnl_nlmsg_get_payload_offset(message, headerSize))),
      end_(static_cast<const char*>(mnl_nlmsg_get_payload_tail(message))) {}

const nlattr* Attributes::find(uint16_t type) const {
  const auto* attribute = reinterpret_cast<const nlattr*>(begin_);
  while (mnl_attr_ok(attribute, end_ - reinterpret_cast<const char*>(attribute))) {
    if (mnl_attr_get_type(attribute) == type)
      return attribute;
    attribute = mnl_attr_next(attribute);
  }
  return nullptr;
}

Attributes::Attributes(const nlattr* nest)
    : begin_(static_cast<const char*>(mnl_attr_get_payload(nest))),
      end_(begin_ + mnl_attr_get_payload_len(nest)) {}

Attributes Attributes::nested(uint16_t type) const {
  const nlattr* attribute = find(type);
  return attribute ? Attributes(attribute) : Attributes();
}

std::vector<Attributes> Attributes::items() const {
  std::vector<Attributes> all;
  const auto* attribute = reinterpret_cast<const nlattr*>(begin_);
  while (mnl_attr_ok(attribute, end_ - reinterpret_cast<const char*>(attribute))) {
    all.push_back(Attributes(attribute));
    attribute = mnl_attr_next(attribute);
  }
  return all;
}

std::optional<uint32_t> Attributes::number(uint16_t type) const {
  const nlattr* attribute = find(type);
  if (!attribute || mnl_attr_validate(attribute, MNL_TYPE_U32) < 0)
    return std::nullopt;
  return mnl_attr_get_u32(attribute);
}

std::optional<std::string> Attributes::text(uint16_t type) const {
  const nlattr* attribute = find(type);
  if (!attribute || mnl_attr_validate(attribute, MNL_TYPE_NUL_STRING) < 0)
    return std::nullopt;
  return mnl_attr_get_str(attribute);
}

std::optional<std::string> Attributes::address(uint16_t type, int family) const {
  const nlattr* attribute = find(type);
  const size_t size = family == AF_INET ? sizeof(in_addr) : sizeof(in6_addr);
  char text[INET6_ADDRSTRLEN];
  if (!attribute || mnl_attr_get_payload_len(attribute) != size ||
      !inet_ntop(family, mnl_attr_get_payload(attribute), text, sizeof text))
    return std::nullopt;
  return text;
}

Reply::Reply(const nlmsghdr* message)
    : bytes_(reinterpret_cast<const char*>(message),
             static_cast<const char*>(mnl_nlmsg_get_payload_tail(message))) {}

Request::Request(uint16_t type, uint16_t flags) {
  nlmsghdr* header = mnl_nlmsg_put_header(buffer_);
  header->nlmsg_type = type;
  header->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
}

std::vector<Reply> Request::send(const std::string& action, int bus, IsLast isLast) {
  for (int attempt = 0; attempt < kMaxDumpAttempts; attempt++) {
    if (auto replies = exchange(message(), action, bus, isLast))
      return std::move(*replies);
    usleep(kDumpRetryPause);
  }
  throw Failure{"EINTR", "cannot " + action + ": changes kept interrupting the listing"};
}

}  // namespace fairlead
