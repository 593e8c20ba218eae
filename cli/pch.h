// Precompiled for this folder: see cmake/Precompile.cmake.
#pragma once

#include <nlohmann/json.hpp>
#include "compiler/ir/graph.h"
#include "runtime/base/error.h"
#include "runtime/session/session.h"
