// An HTTP server in which no client can hold up another, over libmicrohttpd.
#pragma once

#include <sys/socket.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace hexane::http {

class Address {
 public:
  // Fails if the host's name does not resolve.
  Address(const std::string& host, int port);

  bool is_loopback() const;

 private:
  friend class Server;
  sockaddr_storage address_{};
};

// Whether the host of a Host header or a URL, with or without a port, is loopback. No name is resolved, since its owner
// can point it at any address (DNS rebinding).
bool names_loopback(std::string_view authority);

struct Request {
  std::string method;
  std::string path;
  std::map<std::string, std::string> headers = {};  // by their names in lower case
  std::string body = {};
  bool is_too_large = false;  // and so has no body
  std::function<bool()> client_has_gone = {};

  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

struct Response {
  int status;
  std::map<std::string, std::string> headers;
  std::string body;
  // For a stream: waits for more of the body, and gives nothing at its end. If it throws, the stream is broken off.
  std::function<std::string()> more = {};
};

// Each connection has a thread of its own, so the handlers may wait.
class Server {
 public:
  struct Handlers {
    // Sees a request before its body, and may return a refusal. The body is then discarded.
    std::function<std::optional<Response>(const Request&)> admit;
    std::function<Response(const Request&)> answer;
  };

  // Fails if it cannot listen there.
  Server(const Address& address, size_t max_body_bytes, Handlers handlers);
  ~Server();

  int port() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hexane::http
