#pragma once
#include <sylvite/fp8.h>
#include <sylvite/hand_schedules.h>

using namespace Halide; // NOLINT(google-build-using-namespace)
using sylvite::Sm;

constexpr TailStrategy guarded = TailStrategy::GuardWithIf;
