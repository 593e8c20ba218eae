#include <csignal>

#include "cli/commands.h"
#include "cli/http.h"
#include "cli/reply_queue.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane::cli {
namespace {

constexpr const char* kJson = "application/json";

std::string compact(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string event(const std::string& data) { return "data: " + data + "\n\n"; }

Json error_json(int status, std::string_view message) {
  const char* const type = status == 429   ? "rate_limit_error"
                           : status >= 500 ? "server_error"
                                           : "invalid_request_error";
  return {{"error", {{"message", message}, {"type", type}, {"param", nullptr}, {"code", nullptr}}}};
}

http::Response json_response(const Json& json, int status = 200) {
  return {status, {{"Content-Type", kJson}}, compact(json)};
}

http::Response refusal(int status, std::string_view message) {
  http::Response response = json_response(error_json(status, message), status);
  if (status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  return response;
}

// Compares in constant time, so that timing does not show how much of a guessed key is right.
bool has_key(const http::Request& request, std::string_view key) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string given = request.header("authorization");
  if (!lowercase(given).starts_with(kScheme) || given.size() != kScheme.size() + key.size()) return false;
  int difference = 0;
  for (size_t i = 0; i < key.size(); ++i) difference |= given[kScheme.size() + i] ^ key[i];
  return difference == 0;
}

// Guards against DNS rebinding: any site can point its own name at 127.0.0.1, and reach us through the user's browser.
bool is_from_another_site(const http::Request& request, const std::string& own_host) {
  const auto is_own = [&](const std::string& authority) {
    return http::names_loopback(authority) ||
           lowercase(authority.substr(0, authority.find(':'))) == lowercase(own_host);
  };
  const std::string origin = request.header("origin");
  const size_t scheme_end = origin.find("://");
  return (request.headers.contains("host") && !is_own(request.header("host"))) ||
         (!origin.empty() && (scheme_end == origin.npos || !is_own(origin.substr(scheme_end + 3))));
}

// A stream's server-sent events after the first. The status has gone, so a failure is an error event and a disconnect.
std::function<std::string()> events_of(std::shared_ptr<PendingReply> reply, std::function<bool()> client_has_gone) {
  enum class Stage { kChunks, kDone, kFailed };
  return [reply = std::move(reply), gone = std::move(client_has_gone), stage = Stage::kChunks]() mutable {
    if (stage == Stage::kFailed) fail("the reply failed");
    if (stage == Stage::kDone) return std::string();
    try {
      if (const std::optional<Json> chunk = reply->next(gone)) return event(compact(*chunk));
      if (gone()) fail("the client has closed its end of the connection");
      stage = Stage::kDone;
      return event("[DONE]");
    } catch (const std::exception& error) {
      stage = Stage::kFailed;
      return event(compact(error_json(500, as_error(error).what())));
    }
  };
}

class Service {
 public:
  Service(const ServeArguments& arguments, bool is_loopback)
      : arguments_(arguments),
        is_loopback_(is_loopback),
        session_(device::open_session(arguments.package, arguments.device)),
        queue_(arguments.max_waiting) {
    if (!context_.tokenizer().has_chat_format())
      fail(Code::kUsage, "the model has no chat format, so it cannot be served");
    report_placement(session_, 0);
  }

  std::optional<http::Response> admit(const http::Request& request) const {
    if (is_loopback_ && is_from_another_site(request, arguments_.host))
      return refusal(403,
                     "the Host or Origin is not this machine's; a proxy must send 'Host: localhost', and no Origin");
    if (!arguments_.api_key.empty() && !has_key(request, arguments_.api_key))
      return refusal(401, "send the server's --api-key, as 'Authorization: Bearer KEY'");
    if (request.method == "GET" && request.path == "/v1/models") return std::nullopt;
    if (request.method != "POST" || request.path != "/v1/chat/completions")
      return refusal(404, "there are only POST /v1/chat/completions and GET /v1/models");
    // Guards against CSRF: another site's page can make a browser post a form, but not JSON.
    if (!lowercase(request.header("content-type")).starts_with(kJson))
      return refusal(415, "the Content-Type must be application/json");
    return std::nullopt;
  }

  http::Response answer(const http::Request& request) try {
    if (request.is_too_large)
      return refusal(413,
                     formatted("the body is over {} bytes; see --max-request-bytes", arguments_.max_request_bytes));
    return request.method == "GET" ? list_models() : complete(request);
  } catch (const std::exception& error) {
    return refusal(500, as_error(error).what());
  }

  [[noreturn]] void work() { queue_.work(context_); }

 private:
  http::Response list_models() const {
    const Json model = {{"id", name_}, {"object", "model"}, {"created", 0}, {"owned_by", "hexane"}};
    return json_response({{"object", "list"}, {"data", Json::array({model})}});
  }

  // No status is sent until the model has written something, so that an early failure gets an error status.
  http::Response complete(const http::Request& request) {
    std::optional<Completion> completion;
    try {
      completion.emplace(request.body, name_, context_, arguments_.chat);
    } catch (const std::exception& error) {
      return refusal(400, as_error(error).what());
    }
    const bool streams = completion->streams();
    const std::shared_ptr<PendingReply> reply = queue_.add(std::move(*completion));
    if (!reply) return refusal(429, "too many requests are waiting for the model; try again, or see --max-queue");
    const std::optional<Json> first = reply->next(request.client_has_gone);
    if (!first) return refusal(400, "the client has closed its end of the connection");
    if (!streams) return json_response(*first);
    return {200,
            {{"Content-Type", "text/event-stream"}},
            event(compact(*first)),
            events_of(reply, request.client_has_gone)};
  }

  const ServeArguments& arguments_;
  const bool is_loopback_;
  const std::string name_ = text_of(arguments_.package.stem());
  Session session_;
  llm::Context context_{session_, arguments_.whole_head};
  ReplyQueue queue_;
};

}  // namespace

void serve(const ServeArguments& arguments, bool json) {
  const http::Address address(arguments.host, arguments.port);
  if (!address.is_loopback() && arguments.api_key.empty())
    fail(Code::kUsage, "other machines can reach {}, so give an --api-key, or set HEXANE_API_KEY", arguments.host);
  Service service(arguments, address.is_loopback());
  const http::Server server = within(formatted("cannot listen on {}, port {}", arguments.host, arguments.port), [&] {
    return http::Server(address, arguments.max_request_bytes,
                        {std::bind_front(&Service::admit, &service), std::bind_front(&Service::answer, &service)});
  });

  const bool is_ipv6 = arguments.host.find(':') != std::string::npos;
  const std::string url =
      formatted("http://{}:{}/v1", is_ipv6 ? "[" + arguments.host + "]" : arguments.host, server.port());
  if (!address.is_loopback()) log::note("the key and the chats cross the network unencrypted; for TLS, use a proxy");
  print_line(json ? compact({{"url", url}}) : "serving at " + url);
  std::signal(SIGPIPE, SIG_IGN);  // whoever reads the log may go
  service.work();
}

}  // namespace hexane::cli
