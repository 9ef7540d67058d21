#pragma once

#include <unistd.h>

#include <cstring>
#include <utility>

namespace fairlead {

// The kernel's internal ENOTSUPP, which the bpf system call lets out. libc has no name for it.
constexpr int kKernelNotSupported = 524;

// Owns a file descriptor.
class Fd {
 public:
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~Fd() {
    if (fd_ >= 0)
      close(fd_);
  }

  int get() const { return fd_; }

 private:
  int fd_;
};

// libbpf rejects an options struct with stray bytes in its padding, which `{}` need not clear.
template <typename Options>
void initOptions(Options& options) {
  memset(&options, 0, sizeof options);
  options.sz = sizeof options;
}

}  // namespace fairlead
