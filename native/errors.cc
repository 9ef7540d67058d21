#include "errors.h"

#include <bpf/libbpf.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "system.h"

namespace fairlead {
namespace {

// A verifier log can run to many megabytes, and the reason is at its end.
constexpr size_t kLogLimit = 64 * 1024;

thread_local std::string* capturedLog = nullptr;

std::string_view logTail(std::string_view text) {
  return text.size() > kLogLimit ? text.substr(text.size() - kLogLimit) : text;
}

int captureLog(libbpf_print_level level, const char* format, va_list arguments) noexcept {
  if (!capturedLog || level == LIBBPF_DEBUG)
    return 0;
  char* line = nullptr;
  if (vasprintf(&line, format, arguments) < 0)
    return 0;
  capturedLog->append(logTail(line));
  capturedLog->erase(0, capturedLog->size() - logTail(*capturedLog).size());
  free(line);
  return 0;
}

}  // namespace

Napi::Error Failure::toError(Napi::Env env) const {
  Napi::Error error = code == "ERR_INVALID_ARG_TYPE" ? Napi::TypeError::New(env, message)
                      : code == "ERR_OUT_OF_RANGE"
                          ? Napi::Error(Napi::RangeError::New(env, message))
                          : Napi::Error::New(env, message);
  error.Set("code", code);
  if (log)
    error.Set("log", *log);
  return error;
}

Failure systemFailure(int number, const std::string& action) {
  const std::string prefix = "cannot " + action + ": ";
  if (number == kKernelNotSupported)
    return {"ENOTSUPP", prefix + "Operation not supported"};
  if (const char* name = strerrorname_np(number))
    return {name, prefix + strerrordesc_np(number)};
  // libbpf has numbers of its own, for a malformed object and the like.
  char text[128];
  libbpf_strerror(number, text, sizeof text);
  return {"ERR_LIBBPF", prefix + text};
}

Failure wrongType(const std::string& name, const std::string& expected) {
  return {"ERR_INVALID_ARG_TYPE", name + " must be " + expected};
}

Failure outOfRange(const std::string& name, const std::string& expected) {
  return {"ERR_OUT_OF_RANGE", name + " must be " + expected};
}

int check(int result, const char* action, const std::string& subject) {
  if (result >= 0)
    return result;
  const int number = errno;
  throw systemFailure(number, subject.empty() ? action : action + (" " + subject));
}

void LibbpfLog::install() {
  libbpf_set_print(captureLog);
}

LibbpfLog::LibbpfLog() {
  capturedLog = &text_;
}

LibbpfLog::~LibbpfLog() {
  capturedLog = nullptr;
}

Failure LibbpfLog::failure(int number, const std::string& action) const {
  Failure result = systemFailure(number, action);
  result.log = text_;
  return result;
}

}  // namespace fairlead
