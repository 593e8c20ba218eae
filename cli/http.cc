#include "cli/http.h"

#include <arpa/inet.h>
#include <microhttpd.h>
#include <netdb.h>
#include <poll.h>

#include <cerrno>
#include <cstring>
#include <list>
#include <mutex>
#include <utility>

#include "runtime/base/error.h"

namespace hexane::http {
namespace {

constexpr size_t kMaxHeaderBytes = 32 << 10;
constexpr unsigned kIdleSeconds = 30;
// A client that is still sending cannot read a refusal, so up to this much of an unwanted body is read and discarded.
constexpr size_t kMaxDiscardedBytes = 64 << 20;
// Beyond this many connections, the oldest incomplete request is dropped, so that slow clients cannot lock others out.
constexpr size_t kMaxOpen = 800;
// Includes connections that are being closed, and is under the usual limit of open files.
constexpr unsigned kMaxConnections = 900;

bool is_loopback_ip(const in_addr& address) { return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET; }

int socket_of(MHD_Connection* connection) {
  return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

// Suspends the idle timeout while `body` runs: the client is waiting for the server then.
auto without_timeout(MHD_Connection* connection, const auto& body) {
  MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
  auto result = body();
  MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, kIdleSeconds);
  return result;
}

// One request and its response. A connection carries only one.
struct Exchange {
  Exchange(MHD_Connection* own, const char* method, const char* path) : connection(own), request{method, path} {
    const auto add = [](void* headers, MHD_ValueKind, const char* name, const char* value) {
      std::string& all = (*static_cast<decltype(request.headers)*>(headers))[lowercase(name)];
      all += formatted("{}{}", all.empty() ? "" : ", ", value != nullptr ? value : "");
      return MHD_YES;
    };
    MHD_get_connection_values(connection, MHD_HEADER_KIND, add, &request.headers);
    request.client_has_gone = [socket = socket_of(connection)] {
      pollfd closing{socket, POLLRDHUP, 0};
      return poll(&closing, 1, 0) > 0;
    };
  }

  MHD_Result send() {
    constexpr size_t kBlockBytes = 4096;
    MHD_Response* const reply =
        response->more
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, kBlockBytes, read_stream, this, nullptr)
            : MHD_create_response_from_buffer(response->body.size(), response->body.data(), MHD_RESPMEM_PERSISTENT);
    if (reply == nullptr) return MHD_NO;
    response->headers["Connection"] = "close";
    for (const auto& [name, value] : response->headers) MHD_add_response_header(reply, name.c_str(), value.c_str());
    const MHD_Result result = MHD_queue_response(connection, response->status, reply);
    MHD_destroy_response(reply);
    return result;
  }

  static ssize_t read_stream(void* self, uint64_t, char* buffer, size_t room) try {
    Exchange& exchange = *static_cast<Exchange*>(self);
    std::string& unsent = exchange.response->body;
    if (unsent.empty()) unsent = without_timeout(exchange.connection, exchange.response->more);
    if (unsent.empty()) return MHD_CONTENT_READER_END_OF_STREAM;
    const size_t size = unsent.copy(buffer, room);
    unsent.erase(0, size);
    return static_cast<ssize_t>(size);
  } catch (const std::exception&) {
    return MHD_CONTENT_READER_END_WITH_ERROR;
  }

  MHD_Connection* connection;
  Request request;
  size_t received = 0;
  std::optional<Response> response;
};

}  // namespace

Address::Address(const std::string& host, int port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found); error != 0)
    fail(Code::kUsage, "--host '{}' is no address: {}", host, gai_strerror(error));
  const addrinfo* best = found;  // IPv4 if there is a choice, since IPv6 is often turned off
  for (const addrinfo* each = found; each != nullptr && best->ai_family != AF_INET; each = each->ai_next) {
    if (each->ai_family == AF_INET) best = each;
  }
  std::memcpy(&address_, best->ai_addr, best->ai_addrlen);
  freeaddrinfo(found);
}

bool Address::is_loopback() const {
  return address_.ss_family == AF_INET
             ? is_loopback_ip(reinterpret_cast<const sockaddr_in&>(address_).sin_addr)
             : IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6&>(address_).sin6_addr);
}

bool names_loopback(std::string_view authority) {
  const size_t colon = authority.rfind(':');
  const bool has_port = colon != authority.npos && whole_number<uint16_t>(authority.substr(colon + 1));
  const std::string host = lowercase(has_port ? authority.substr(0, colon) : authority);
  in_addr address{};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 && is_loopback_ip(address));
}

struct Server::State {
  static void on_connection(void* self, MHD_Connection* connection, void**, MHD_ConnectionNotificationCode event) {
    State& state = *static_cast<State*>(self);
    const std::lock_guard lock(state.mutex);
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
      state.arriving.remove(connection);
      --state.open;
      return;
    }
    state.arriving.push_back(connection);
    if (++state.open <= kMaxOpen || state.arriving.front() == connection) return;
    shutdown(socket_of(state.arriving.front()), SHUT_RDWR);
    state.arriving.pop_front();
  }

  // Called once the headers are there, then for each part of the body, and then once more.
  static MHD_Result on_request(void* self, MHD_Connection* connection, const char* path, const char* method,
                               const char*, const char* data, size_t* size, void** exchange) try {
    State& state = *static_cast<State*>(self);
    if (*exchange == nullptr) {
      *exchange = new Exchange(connection, method, path);
      return state.begin(*static_cast<Exchange*>(*exchange));
    }
    return *size > 0 ? state.receive(*static_cast<Exchange*>(*exchange), {data, std::exchange(*size, 0)})
                     : state.finish(*static_cast<Exchange*>(*exchange));
  } catch (const std::exception&) {
    return MHD_NO;
  }

  static void on_end(void*, MHD_Connection*, void** exchange, MHD_RequestTerminationCode) {
    delete static_cast<Exchange*>(std::exchange(*exchange, nullptr));
  }

  MHD_Result begin(Exchange& exchange) {
    exchange.response = handlers.admit(exchange.request);
    const uint64_t announced = whole_number<uint64_t>(exchange.request.header("content-length")).value_or(0);
    exchange.request.is_too_large = announced > max_body_bytes;
    return announced > max_body_bytes + kMaxDiscardedBytes ? finish(exchange) : MHD_YES;
  }

  MHD_Result receive(Exchange& exchange, std::string_view part) const {
    exchange.received += part.size();
    exchange.request.is_too_large |= exchange.received > max_body_bytes;
    if (!exchange.response && !exchange.request.is_too_large) exchange.request.body += part;
    return exchange.received > max_body_bytes + kMaxDiscardedBytes ? MHD_NO : MHD_YES;
  }

  MHD_Result finish(Exchange& exchange) {
    if (exchange.response) return exchange.send();
    std::unique_lock lock(mutex);
    arriving.remove(exchange.connection);
    lock.unlock();
    exchange.response = without_timeout(exchange.connection, [&] { return handlers.answer(exchange.request); });
    return exchange.send();
  }

  const size_t max_body_bytes;
  const Handlers handlers;
  std::mutex mutex = {};
  size_t open = 0;
  std::list<MHD_Connection*> arriving = {};  // whose requests are incomplete, oldest first
  MHD_Daemon* daemon = nullptr;
};

Server::Server(const Address& address, size_t max_body_bytes, Handlers handlers)
    : state_(new State{max_body_bytes, std::move(handlers)}) {
  const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                         (address.address_.ss_family == AF_INET6 ? MHD_USE_DUAL_STACK : MHD_NO_FLAG);
  // clang-format off
  state_->daemon = MHD_start_daemon(flags, 0, nullptr, nullptr, State::on_request, state_.get(),
                                    MHD_OPTION_SOCK_ADDR, &address.address_,
                                    MHD_OPTION_CONNECTION_MEMORY_LIMIT, kMaxHeaderBytes,
                                    MHD_OPTION_CONNECTION_LIMIT, kMaxConnections,
                                    MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds,
                                    MHD_OPTION_NOTIFY_CONNECTION, State::on_connection, state_.get(),
                                    MHD_OPTION_NOTIFY_COMPLETED, State::on_end, nullptr,
                                    MHD_OPTION_END);
  // clang-format on
  if (state_->daemon == nullptr) fail("{}; choose another --port or --host", std::strerror(errno));
}

Server::~Server() { MHD_stop_daemon(state_->daemon); }

int Server::port() const {
  sockaddr_in6 bound{};  // IPv4 has its port in the same place
  socklen_t size = sizeof(bound);
  getsockname(MHD_get_daemon_info(state_->daemon, MHD_DAEMON_INFO_LISTEN_FD)->listen_fd,
              reinterpret_cast<sockaddr*>(&bound), &size);
  return ntohs(bound.sin6_port);
}

}  // namespace hexane::http
