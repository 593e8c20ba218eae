// Precompiled for this folder: see cmake/Precompile.cmake.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <filesystem>
#include <random>
#include <thread>
