// Precompiled for this folder: see cmake/Precompile.cmake.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <map>
#include <mutex>
#include <ranges>
#include <set>
#include <thread>
#include "runtime/base/error.h"
#include "runtime/package/package.h"
