#pragma once

#include "run.hpp"

std::span<const Workload> get_workloads();
