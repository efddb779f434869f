// A rank opens with the greeting "doppio RANK SIZE". Once all have, or the time is up, rank 0
// answers with an error message, which is empty if all is well. Both are padded with zeros to
// kMessageBytes.
#include "caffe/comm/tcp_links.hpp"

#include <ifaddrs.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
#include <list>
#include <map>
#include <thread>

#include "caffe/error.hpp"

namespace caffe::core {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using TcpClock = std::chrono::steady_clock;

constexpr size_t kMessageBytes = 256;

std::string Padded(std::string text) {
  text.resize(kMessageBytes);
  return text;
}

std::string Unpadded(const std::string& text) { return text.substr(0, text.find('\0')); }

/// Splits HOST:PORT. An IPv6 address may stand in brackets.
std::pair<std::string, uint16_t> SplitAddress(const std::string& address) {
  const size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon);
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  std::istringstream digits(colon != std::string::npos ? address.substr(colon + 1) : "");
  int port = 0;
  if (host.empty() || !(digits >> port) || !digits.eof() || port < 1 || port > UINT16_MAX) {
    throw RankError("rank 0's address is \"", address, "\"; NCCL_COMM_ID must be HOST:PORT or ",
                    "[IPV6]:PORT, with a port from 1 to 65535");
  }
  return {host, port};
}

asio::ip::address LocalAddress(const tcp::socket& socket) {
  asio::ip::address address = socket.local_endpoint().address();
  if (address.is_v4() || !address.to_v6().is_v4_mapped()) return address;
  return asio::ip::make_address_v4(asio::ip::v4_mapped, address.to_v6());
}

/// Empty for a loopback address.
std::string InterfaceWith(const asio::ip::address& address) {
  ifaddrs* first = nullptr;
  if (address.is_loopback() || getifaddrs(&first) != 0) return "";
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  tcp::endpoint own(address, 0);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != own.protocol().family()) {
      continue;
    }
    std::memcpy(own.data(), entry->ifa_addr, own.size());
    if (own.address() == address) return entry->ifa_name;
  }
  return "";
}

class AsioLinks final : public TcpLinks {
 public:
  explicit AsioLinks(const RankPlace& place) : place_(place) {
    const auto [host, port] = SplitAddress(place.address);
    try {
      place.rank == 0 ? AcceptAll(port) : Connect(host, port);
    } catch (const boost::system::system_error& error) {
      throw RankError("the ranks cannot meet at ", place.address, ": ", error.what());
    }
  }

  std::string AllGather(const std::string& note) override {
    std::string all = note;
    all.resize(note.size() * place_.size);
    for (auto& [rank, socket] : peers_) {
      error_code error;
      if (rank == 0) asio::write(socket, asio::buffer(note), error);
      const size_t bytes = rank == 0 ? all.size() : note.size();
      if (!error) asio::read(socket, asio::buffer(&all[rank * note.size()], bytes), error);
      if (error) throw RankError("rank ", rank, " has died or exited (", error.message(), ')');
    }
    if (place_.rank == 0) SendToAll(all);
    return all;
  }

  Route AgreeOnRoute() override {
    Route own;
    for (const auto& [rank, socket] : peers_) {
      const asio::ip::address address = LocalAddress(socket);
      if (own.interface.empty()) own = {InterfaceWith(address), address.is_v6()};
    }
    const std::string root = Unpadded(AllGather(Padded((own.ipv6 ? '6' : '4') + own.interface)));
    if (own.interface.empty()) own.interface = root.size() > 1 ? root.substr(1) : "lo";
    return {own.interface, root.starts_with('6')};
  }

 private:
  /// A connection that has yet to say which rank it is.
  struct Caller {
    tcp::socket socket;
    std::string greeting = Padded("");
  };

  TcpClock::time_point Deadline(double margin = 0) const {
    constexpr double kYear = 3e7;  // Keeps the sum within the clock's range.
    const std::chrono::duration<double> seconds(std::min(place_.timeout, kYear) + margin);
    return TcpClock::now() + std::chrono::duration_cast<TcpClock::duration>(seconds);
  }

  /// A rank that is gone is noticed at the next read.
  void SendToAll(const std::string& bytes) {
    error_code ignored;
    for (auto& [rank, socket] : peers_) asio::write(socket, asio::buffer(bytes), ignored);
  }

  /// Rank 0's own name may resolve to a loopback address there, or belong to a proxy, so it listens
  /// on every address. Callers are heard side by side, so that a stranger cannot hold up the rest.
  void AcceptAll(uint16_t port) {
    tcp::acceptor acceptor(io_);
    error_code no_ipv6;
    acceptor.open(tcp::v6(), no_ipv6);
    no_ipv6 ? acceptor.open(tcp::v4()) : acceptor.set_option(asio::ip::v6_only(false));
    acceptor.set_option(tcp::acceptor::reuse_address(true));
    acceptor.bind({no_ipv6 ? tcp::v4() : tcp::v6(), port});
    acceptor.listen();

    std::list<Caller> callers;
    std::string fault;
    std::function<void(error_code, tcp::socket)> accepted = [&](error_code error,
                                                                tcp::socket socket) {
      if (error) throw boost::system::system_error(error, "accept");
      const auto caller = callers.insert(callers.end(), {std::move(socket)});
      asio::async_read(caller->socket, asio::buffer(caller->greeting),
                       [&, caller](error_code broken, size_t) {
                         if (!broken) fault = Admit(*caller);
                         callers.erase(caller);
                       });
      acceptor.async_accept(accepted);
    };
    acceptor.async_accept(accepted);
    const TcpClock::time_point deadline = Deadline();
    while (fault.empty() && std::ssize(peers_) + 1 < place_.size) {
      if (io_.run_one_until(deadline) == 0) fault = DescribeAbsent();
    }
    acceptor.close();
    SendToAll(Padded(fault));
    if (!fault.empty()) throw RankError(fault);
  }

  /// Returns the job's fault, if the greeting shows one. A stranger is ignored.
  std::string Admit(Caller& caller) {
    std::istringstream words(Unpadded(caller.greeting));
    std::string word;
    int rank = 0;
    int size = 0;
    if (!(words >> word >> rank >> size) || word != "doppio" || rank < 1 || rank >= size) return "";
    caller.socket.set_option(tcp::no_delay(true));
    const bool repeated = peers_.contains(rank);
    peers_.emplace(rank, std::move(caller.socket));
    if (size != place_.size) {
      return Text("rank ", rank, " counts ", size, " ranks, but rank 0 counts ", place_.size,
                  "; hosts that start a rank for each GPU must all have as many GPUs");
    }
    return repeated ? Text("two processes are rank ", rank, "; each needs a rank of its own") : "";
  }

  std::string DescribeAbsent() const {
    int first = 1;
    while (peers_.contains(first)) ++first;
    return Text("rank ", first, " has not reached rank 0, and the time-out of ", place_.timeout,
                " s (CAFFE_RANK_TIMEOUT) has passed; ", peers_.size() + 1, " of ", place_.size,
                " ranks have arrived");
  }

  /// Runs the operation that `start` begins on `socket`, which is closed if that takes too long.
  template <typename Start>
  error_code Await(tcp::socket& socket, TcpClock::time_point deadline, Start start) {
    error_code result;
    start([&](error_code error, auto...) { result = error; });
    io_.restart();
    io_.run_until(deadline);
    if (io_.stopped()) return result;
    socket.close();
    io_.run();
    return asio::error::timed_out;
  }

  /// Rank 0 may start late, and under Kubernetes its name may not resolve until it has.
  void Connect(const std::string& host, uint16_t port) {
    using namespace std::chrono_literals;
    const TcpClock::time_point deadline = Deadline();
    const std::string greeting = Padded(Text("doppio ", place_.rank, ' ', place_.size));
    std::string answer = Padded("");
    error_code error;
    for (; TcpClock::now() < deadline; std::this_thread::sleep_for(100ms)) {
      for (const auto& entry :
           tcp::resolver(io_).resolve(host, Text(port), tcp::resolver::numeric_service, error)) {
        tcp::socket socket(io_);
        error = Await(socket, TcpClock::now() + 5s,
                      [&](auto done) { socket.async_connect(entry.endpoint(), done); });
        if (!error) asio::write(socket, asio::buffer(greeting), error);
        if (error) continue;
        // Rank 0's time runs out first, so that it can say which rank is missing.
        error = Await(socket, Deadline(/*margin=*/5),
                      [&](auto done) { asio::async_read(socket, asio::buffer(answer), done); });
        if (error) continue;
        if (answer[0] != '\0') throw RankError("rank 0 gives up: ", Unpadded(answer));
        socket.set_option(tcp::no_delay(true));
        peers_.emplace(0, std::move(socket));
        return;
      }
    }
    throw RankError("rank 0 does not answer at ", place_.address, " (", error.message(),
                    "), and the time-out of ", place_.timeout,
                    " s (CAFFE_RANK_TIMEOUT) has passed");
  }

  RankPlace place_;
  asio::io_context io_;
  /// By rank: all the others for rank 0, and rank 0 for them.
  std::multimap<int, tcp::socket> peers_;
};

}  // namespace

std::unique_ptr<TcpLinks> TcpLinks::Open(const RankPlace& place) {
  return std::make_unique<AsioLinks>(place);
}

}  // namespace caffe::core
