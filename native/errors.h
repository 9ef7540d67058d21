#pragma once

#include <napi.h>

#include <cerrno>
#include <optional>
#include <string>

namespace fairlead {

// What the addon throws inside. It becomes a JavaScript error where the call returns.
struct Failure {
  std::string code;
  std::string message;
  std::optional<std::string> log = std::nullopt;

  Napi::Error toError(Napi::Env env) const;
};

// `action` completes "cannot ...".
Failure systemFailure(int number, const std::string& action);
Failure wrongType(const std::string& name, const std::string& expected);
Failure outOfRange(const std::string& name, const std::string& expected);

// Throws errno if `result` is negative. libbpf sets errno too.
int check(int result, const char* action, const std::string& subject = {});

// Collects what libbpf prints on this thread while it lives. At other times that is discarded.
class LibbpfLog {
 public:
  static void install();

  LibbpfLog();
  ~LibbpfLog();
  LibbpfLog(const LibbpfLog&) = delete;
  LibbpfLog& operator=(const LibbpfLog&) = delete;

  Failure failure(int number, const std::string& action) const;

 private:
  std::string text_;
};

}  // namespace fairlead
