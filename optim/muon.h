#pragma once

#include "optim/group_launch.h"

namespace halftone::detail {

/// Throws unless Muon can update the parameter.
void require_matrix(const Tensor& parameter);

void update_with_muon(const GroupUpdate& group, std::vector<UpdatedMember> members);

}  // namespace halftone::detail
