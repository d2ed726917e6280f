// The whole public API.
#pragma once

#include <halftone/amp/amp.h>
#include <halftone/core/autograd.h>
#include <halftone/core/capture.h>
#include <halftone/core/launch.h>
#include <halftone/core/module.h>
#include <halftone/core/ops.h>
#include <halftone/core/precision.h>
#include <halftone/core/runtime.h>
#include <halftone/core/safetensors.h>
#include <halftone/core/tensor.h>
#include <halftone/data/dataset.h>
#include <halftone/data/loader.h>
#include <halftone/layers/activation.h>
#include <halftone/layers/container.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/dropout.h>
#include <halftone/layers/init.h>
#include <halftone/layers/linear.h>
#include <halftone/layers/loss.h>
#include <halftone/layers/norm.h>
#include <halftone/layers/pool.h>
#include <halftone/models/classifiers.h>
#include <halftone/optim/optimizer.h>
#include <halftone/optim/schedule.h>
