#pragma once

#include <halftone/core/runtime.h>

#include <string>
#include <vector>

#include "tests/support/catch.h"

namespace halftone::test {

/// Collects the warnings that are given while it lives.
class Warnings {
 public:
  Warnings() {
    set_warning_handler([this](const std::string& text) { given_.push_back(text); });
  }
  ~Warnings() { set_warning_handler(nullptr); }
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;

  void require_none() const { REQUIRE(given_ == std::vector<std::string>{}); }
  void require_one(const std::string& part) const {
    CAPTURE(given_);
    REQUIRE(given_.size() == 1);
    REQUIRE(given_[0].find(part) != std::string::npos);
  }

 private:
  std::vector<std::string> given_;
};

}  // namespace halftone::test
