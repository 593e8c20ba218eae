// Precompiled for this folder: see cmake/Precompile.cmake.
#pragma once

#include <future>
#include <numeric>
#include <random>
#include <unordered_map>
#include "compiler/ir/graph.h"
#include "runtime/pch.h"
