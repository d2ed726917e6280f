// A RunDescription as run.json holds it. docs/runs.md lists the keys.
#pragma once

#include "train/config/run_description.h"

namespace halftone::train {

Record description_record(const RunDescription& run);
/// Throws Record::exception for a key that is missing or of another type.
RunDescription description_from(const Record& record);

}  // namespace halftone::train
