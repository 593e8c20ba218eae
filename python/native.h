// What the parts of hexane._native share. Whatever may take long runs without the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>

#include "runtime/base/error.h"
#include "runtime/base/file.h"

namespace nb = nanobind;

namespace hexane {

// Replaces what is not UTF-8, since a name from a file may hold any bytes.
inline nb::str to_python(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

inline Bytes bytes_in(const nb::bytes& bytes) { return {static_cast<const uint8_t*>(bytes.data()), bytes.size()}; }

// A Python exception on its way through C++. It is no std::exception, so that `within` leaves it as it is.
struct PythonError {
  nb::python_error error;
};

// Runs `body` with the GIL, after raising any pending signal such as Ctrl-C.
inline void call_python(const std::function<void()>& body) {
  const nb::gil_scoped_acquire gil;
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    body();
  } catch (nb::python_error& error) {
    throw PythonError{std::move(error)};
  }
}

// Runs `body` without the GIL, and turns its errors into those of hexane.errors.
auto without_gil(auto body) {
  try {
    const nb::gil_scoped_release released;
    return body();
  } catch (PythonError& raised) {
    throw std::move(raised.error);
  } catch (const std::exception& exception) {
    const Error error = as_error(exception);
    const nb::object kind =
        nb::module_::import_("hexane.errors").attr("BY_CODE")[nb::int_(static_cast<int>(error.code()))];
    PyErr_SetObject(kind.ptr(), to_python(one_line(error.what())).ptr());
    throw nb::python_error();
  }
}

void define_compiling(nb::module_& module);

}  // namespace hexane
