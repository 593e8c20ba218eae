// A session as a hexane_model_info.
#pragma once

#include <hexane/hexane.h>

#include <list>

#include "runtime/session/session.h"

namespace hexane {

class Description {
 public:
  explicit Description(const Session& session);
  Description(const Description&) = delete;

  hexane_model_info info;

 private:
  // Without a plan, no tensor has an encoding.
  const hexane_tensor_info* const* describe(const std::vector<const index::PortT*>& ports, const index::PlanT* plan);

  // What `info` points to. The elements of a std::list never move.
  std::list<hexane_camera_info> cameras_;
  std::list<hexane_tensor_info> tensors_;
  std::list<std::vector<const hexane_tensor_info*>> tensor_pointers_;
  std::list<hexane_method_info> methods_;
  std::vector<const hexane_method_info*> method_pointers_;
  std::vector<const char*> labels_;
};

}  // namespace hexane
