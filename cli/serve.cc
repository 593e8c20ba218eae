#include <httplib.h>

#include "cli/commands.h"
#include "cli/completion.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane::cli {
namespace {

constexpr const char* kJson = "application/json";

std::string compact(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json error_json(std::string_view message, const char* type) {
  return {{"error", {{"message", message}, {"type", type}, {"param", nullptr}, {"code", nullptr}}}};
}

void refuse(httplib::Response& response, int status, std::string_view message) {
  response.status = status;
  response.set_content(compact(error_json(message, status == 429 ? "rate_limit_error" : "invalid_request_error")),
                       kJson);
}

class Service {
 public:
  explicit Service(const ServeArguments& arguments)
      : arguments_(arguments), session_(device::open_session(arguments.package, arguments.device)) {
    if (!context_.tokenizer().has_chat_format())
      fail(Code::kUsage, "the model has no chat format, so it cannot be served");
    report_placement(session_, 0);
  }

  void list_models(httplib::Response& response) const {
    const Json model = {{"id", name_}, {"object", "model"}, {"created", 0}, {"owned_by", "hexane"}};
    response.set_content(compact({{"object", "list"}, {"data", Json::array({model})}}), kJson);
  }

  void complete(const httplib::Request& request, httplib::Response& response, const httplib::ContentReader& read) {
    // A page of another site can make a browser send a form, but not this type.
    if (!lowercase(request.get_header_value("Content-Type")).starts_with(kJson))
      return refuse(response, 415, "the Content-Type must be application/json");
    std::string body;
    const bool is_whole =
        read([&](const char* data, size_t size) { return body.append(data, size).size() <= arguments_.most_bytes; });
    if (body.size() > arguments_.most_bytes || response.status == 413)
      return refuse(response, 413,
                    formatted("the body is over {} bytes; see --max-request-bytes", arguments_.most_bytes));
    if (!is_whole) return refuse(response, 400, "the body was cut off");

    std::shared_ptr<Completion> completion;
    try {
      completion = std::make_shared<Completion>(body, name_, context_, arguments_.chat);
    } catch (const std::exception& error) {
      return refuse(response, 400, as_error(error).what());
    }
    // A place in the queue, until the response is done with.
    const bool has_room = accepted_++ <= arguments_.most_waiting;
    const std::shared_ptr<void> place(nullptr, [this](void*) { --accepted_; });
    if (!has_room)
      return refuse(response, 429, "too many requests are waiting for the model; try again, or see --max-queue");
    // Even a whole reply is sent so, since only a sink can tell that the client has gone.
    response.set_chunked_content_provider(
        completion->streams() ? "text/event-stream" : kJson,
        [this, completion, place](size_t, httplib::DataSink& sink) { return answer(*completion, sink); });
  }

 private:
  bool answer(Completion& completion, httplib::DataSink& sink) {
    bool is_heard = true;
    const auto write = [&](const std::string& data) {
      const std::string text = completion.streams() ? "data: " + data + "\n\n" : data;
      is_heard = is_heard && sink.write(text.data(), text.size());
    };
    const auto goes_on = [&] { return is_heard = is_heard && sink.is_writable(); };
    std::unique_lock turn(generating_, std::defer_lock);
    while (!turn.try_lock_for(std::chrono::milliseconds(100))) {
      if (!goes_on()) return false;
    }
    try {
      completion.run(context_, [&](const Json& json) { write(compact(json)); }, goes_on);
    } catch (const std::exception& error) {
      log::note("a reply failed: {}", as_error(error).what());
      write(compact(error_json(as_error(error).what(), "server_error")));
      return false;
    }
    if (completion.streams()) write("[DONE]");
    sink.done();
    return is_heard;
  }

  const ServeArguments& arguments_;
  const std::string name_ = text_of(arguments_.package.stem());
  Session session_;
  llm::Context context_{session_};
  std::timed_mutex generating_;
  std::atomic<int> accepted_ = 0;
};

}  // namespace

void serve(const ServeArguments& arguments, bool json) {
  constexpr int kSpareThreads = 8;  // which refuse, or wait for a slow client's request
  Service service(arguments);
  httplib::Server server;
  server.new_task_queue = [&] { return new httplib::ThreadPool(arguments.most_waiting + 1 + kSpareThreads); };
  server.set_keep_alive_max_count(1).set_payload_max_length(arguments.most_bytes);
  // The library's own choice would let a second server share the port unnoticed.
  server.set_socket_options([](int socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
  });
  const std::map<std::string, std::string> methods{{"/v1/chat/completions", "POST"}, {"/v1/models", "GET"}};
  // Before any body is read.
  server.set_pre_routing_handler([&](const httplib::Request& request, httplib::Response& response) {
    if (methods.contains(request.path) && methods.at(request.path) == request.method)
      return httplib::Server::HandlerResponse::Unhandled;
    refuse(response, 404, "there are only POST /v1/chat/completions and GET /v1/models");
    return httplib::Server::HandlerResponse::Handled;
  });
  server.Get("/v1/models",
             [&](const httplib::Request&, httplib::Response& response) { service.list_models(response); });
  server.Post("/v1/chat/completions",
              httplib::Server::HandlerWithContentReader(std::bind_front(&Service::complete, &service)));

  const int port = arguments.port == 0                                   ? server.bind_to_any_port(arguments.host)
                   : server.bind_to_port(arguments.host, arguments.port) ? arguments.port
                                                                         : -1;
  if (port < 0)
    fail("cannot listen on {}, port {}; if that is in use, choose another with --port", arguments.host, arguments.port);
  const bool is_ipv6 = arguments.host.find(':') != std::string::npos;
  const std::string url = formatted("http://{}:{}/v1", is_ipv6 ? "[" + arguments.host + "]" : arguments.host, port);
  if (!arguments.host.starts_with("127.") && arguments.host != "localhost" && arguments.host != "::1")
    log::note("anyone who can reach {} may use the model: there is no key and no encryption", arguments.host);
  print_line(json ? compact({{"url", url}}) : "serving at " + url);
  if (!server.listen_after_bind()) fail("the server stopped accepting connections");
}

}  // namespace hexane::cli
