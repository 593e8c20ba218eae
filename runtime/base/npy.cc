#include "runtime/base/npy.h"

#include <array>
#include <charconv>
#include <cstring>

#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

constexpr std::string_view kMagic = kNpyFile.signature;
constexpr size_t kPrefixBytes = 10;  // with the version and the length

// NumPy has one space here. The second changes nothing for a reader, and tells our results from the user's own arrays.
constexpr std::string_view kOwnHeaderEnd = "),  }";

// The header is a Python dict. This is what follows a key's colon.
std::string_view field(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(formatted("'{}'", key)));
  const size_t start = colon == header.npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (start == header.npos) fail("its header has no '{}'", key);
  return header.substr(start);
}

Shape parse_shape(std::string_view text) {
  if (!text.starts_with('(') || text.find(')') == text.npos) fail("its header's shape is malformed");
  text = text.substr(1, text.find(')') - 1);
  Shape shape;
  for (size_t at = 0; (at = text.find_first_not_of(", L", at)) != text.npos;) {
    const auto result = std::from_chars(text.data() + at, text.data() + text.size(), shape.emplace_back());
    if (result.ec != std::errc{}) fail("its header's shape is malformed");
    at = result.ptr - text.data();
  }
  return shape;
}

const TypeInfo& parse_type(std::string_view description) {
  for (const TypeInfo& type : all_types()) {
    if (description.size() > 2 && description.substr(2).starts_with(formatted("{}{}'", type.kind, type.size)))
      return type;
  }
  fail("it holds {}, not plain real numbers of up to 64 bits; convert it with astype",
       description.substr(0, description.find(',')));
}

}  // namespace

Tensor parse_npy(Bytes file) {
  constexpr size_t kLengthAt = 8;
  if (!as_text(file).starts_with(kMagic) || file.size() < kLengthAt + 4)
    fail("not a .npy file; write one with numpy.save");
  const size_t length_bytes = file[kMagic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &file[kLengthAt], length_bytes);
  file = file.subspan(kLengthAt + length_bytes);
  if (length > file.size()) fail("it is truncated inside its header");
  const std::string_view header = as_text(file.first(length));

  const std::string_view description = field(header, "descr");
  const TypeInfo& type = parse_type(description);
  const bool column_major = field(header, "fortran_order").starts_with("True");
  Shape shape = parse_shape(field(header, "shape"));
  if (column_major) std::ranges::reverse(shape);

  Tensor tensor(type.type, shape, file.subspan(length));
  if (description[1] == '>') {
    const std::span<uint8_t> bytes = tensor.values<uint8_t>();
    for (size_t at = 0; at < bytes.size(); at += type.size) std::ranges::reverse(bytes.subspan(at, type.size));
  }
  if (column_major) return transposed(tensor);
  return tensor;
}

void write_npy(const Path& path, const Tensor& tensor) {
  constexpr size_t kAlignment = 64;
  const TypeInfo& type = info(tensor.type());
  std::string header = formatted("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({}{}{}", type.kind, type.size,
                                 join(tensor.shape()), tensor.shape().size() == 1 ? "," : "", kOwnHeaderEnd);
  header.append(kAlignment - 1 - (kPrefixBytes + header.size()) % kAlignment, ' ').push_back('\n');
  const std::array<uint16_t, 2> version_and_length{1, static_cast<uint16_t>(header.size())};
  write_file(path, std::array{bytes_of(kMagic), bytes_of(version_and_length), bytes_of(header), tensor.bytes()});
}

bool is_own_npy(const Path& path) {
  constexpr size_t kLongestHeader = 1024;
  const std::string start = OpenFile(path).start(kLongestHeader);
  return start.starts_with(kMagic) && start.substr(0, start.find('}', kPrefixBytes) + 1).ends_with(kOwnHeaderEnd);
}

}  // namespace hexane
