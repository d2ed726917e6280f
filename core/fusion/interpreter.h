// Runs a program on the CPU.
#pragma once

#include <span>

#include "core/fusion/schedule.h"

namespace halftone::detail::fusion {

/// `pointers` has the first element of each of program.operands(). Sums are taken in FP64. A split reduction puts its
/// whole result in the first partial, and the reducer's identity in the others.
void interpret(const Program& program, const Schedule& schedule, std::span<void* const> pointers);

}  // namespace halftone::detail::fusion
