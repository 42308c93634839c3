// Runs one workload once on the backend that it is linked with, and prints its figures as JSON.

#include <algorithm>
#include <charconv>
#include <iomanip>
#include <iostream>
#include <regex>

#include "workloads.hpp"

namespace {

[[noreturn]] void exit_with_usage(const char *program) {
    std::cerr << "usage: " << program << R"( URL WORKLOAD [OPTION...]

  URL            mysql://user:password@host:port/database, without percent-encoding; asyncpool also
                 accepts ?option=value. The run creates and overwrites tables named bench_*.
  --seconds S    the approximate duration of the timed jobs (1)
  --count N      the number of timed jobs, in place of --seconds
  --check        run fixed jobs without timing, and print hashes of the data read and stored
  --threads N    the number of workers, or of calling threads for checkout (1)
  --rate R       the jobs per second of paced (500)
  --tls          encrypt the connections
  --seed N       selects the values, the players and the order of mixed (1)

)";
    for (const Workload &workload : get_workloads()) {
        std::cerr << "  " << std::left << std::setw(17) << workload.name << workload.summary
                  << '\n';
    }
    std::exit(2);
}

template <typename Number> Number parse_positive(const std::string &text) {
    Number number = 0;
    const char *end = text.data() + text.size();
    if (std::from_chars(text.data(), end, number).ptr != end || !(number > 0)) {
        bench_fail("expected a positive number", text.c_str());
    }
    return number;
}

} // namespace

int main(int argc, char **argv) {
    const std::vector<std::string> args(argv, argv + argc);
    const std::regex url_pattern(R"(mysql://([^:]+):(.*)@([^:]+):(\d+)/([^?]+)(\?.*)?)");
    std::smatch url;
    if (args.size() < 3 || !std::regex_match(args[1], url, url_pattern)) {
        exit_with_usage(argv[0]);
    }
    const auto workload = std::ranges::find(get_workloads(), args[2], &Workload::name);
    if (workload == get_workloads().end()) {
        exit_with_usage(argv[0]);
    }

    const std::string user = url[1], password = url[2], host = url[3], database = url[5];
    Settings settings;
    settings.server = {argv[1],      host.c_str(),     parse_positive<unsigned>(url[4]),
                       user.c_str(), password.c_str(), database.c_str(),
                       false};
    for (size_t i = 3; i < args.size(); i++) {
        const bool has_value = i + 1 < args.size();
        if (args[i] == "--tls") {
            settings.server.tls = true;
        } else if (args[i] == "--check") {
            settings.is_check = true;
        } else if (args[i] == "--seconds" && has_value) {
            settings.seconds = parse_positive<double>(args[++i]);
        } else if (args[i] == "--rate" && has_value) {
            settings.arrival_rate = parse_positive<double>(args[++i]);
        } else if (args[i] == "--count" && has_value) {
            settings.count = parse_positive<uint32_t>(args[++i]);
        } else if (args[i] == "--threads" && has_value) {
            settings.thread_count = parse_positive<uint8_t>(args[++i]);
        } else if (args[i] == "--seed" && has_value) {
            settings.seed = parse_positive<uint64_t>(args[++i]);
        } else {
            exit_with_usage(argv[0]);
        }
    }

    Run run(settings, *workload, workload->name == "checkout" ? 1 : settings.thread_count);
    workload->execute(run);
    run.finish();
}
