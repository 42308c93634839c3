#pragma once

#include <chrono>

using Seconds = std::chrono::seconds;
using SystemTimePoint = std::chrono::system_clock::time_point;
