// What the errors of Qualcomm's libraries mean. One code has several causes, and logs mix decimal with hex.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace hexane {

struct Failure {
  enum class Kind {
    kCause,
    kRestart,  // the DSP restarted, so another try may work
    kSymptom,  // the tail of many failures, which counts only if no line gives a cause
  };
  // A line shows the failure if it has every phrase of one of these, each as whole words, or after a '*' as any
  // part of a word.
  std::vector<std::vector<std::string_view>> signs;
  std::string_view cause;
  std::string remedy;
  Kind kind = Kind::kCause;
};

std::span<const Failure> known_failures();

// The known failure that a line shows, or null. A bare decimal code counts only with `by_code`.
const Failure* failure_in(std::string_view line, bool by_code = true);

// The failure that a log shows first. Null if it shows none that is known.
const Failure* diagnose(std::span<const std::string> log);

}  // namespace hexane
