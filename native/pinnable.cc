#include "pinnable.h"

namespace fairlead {

Fd openPinned(const std::string& path, const std::string& kind) {
  Fd fd(check(bpf_obj_get(path.c_str()), "open", path));

  // The kernel opens and describes any kind of pin alike, and a program's description read as a
  // map's would give wrong buffer sizes. Only the descriptor's name in /proc tells them apart.
  const std::string entry = "/proc/self/fd/" + std::to_string(fd.get());
  char target[64] = {};
  check(readlink(entry.c_str(), target, sizeof target - 1), "read", entry);
  // A link is spelled both ways, depending on how it was opened.
  if (target != "anon_inode:bpf-" + kind && target != "anon_inode:bpf_" + kind)
    throw Failure{"EINVAL", "cannot open " + path + ": it is not a BPF " + kind};
  return fd;
}

}  // namespace fairlead
