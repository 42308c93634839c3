// Prints the jobs of a workload of benches/, so that Python can submit the same ones.
//
//   export_jobs WORKLOAD COUNT
//
// Each line is JSON: [is_read, is_transaction, result_row_count, [[sql, [parameter...]]...]].

#include <algorithm>
#include <iomanip>
#include <iostream>

#include "workloads.hpp"

namespace {

void print_call(const bench_call &call) {
    std::cout << '[' << std::quoted(call.sql) << ",[";
    for (size_t i = 0; i < call.param_count; i++) {
        const asyncpool_value &param = call.params[i];
        std::cout << (i ? "," : "");
        switch (param.kind) {
        case ASYNCPOOL_TYPE_INT: std::cout << param.integer; break;
        case ASYNCPOOL_TYPE_DOUBLE: std::cout << std::fixed << param.real; break;
        default: std::cout << std::quoted(std::string_view(param.data, param.length));
        }
    }
    std::cout << "]]";
}

} // namespace

int main(int argc, char **argv) {
    const std::string_view name = argc == 3 ? argv[1] : "";
    const auto workload = std::ranges::find(get_workloads(), name, &Workload::name);
    if (workload == get_workloads().end() || !workload->plan_job) {
        bench_fail("usage", "export_jobs WORKLOAD COUNT");
    }
    constexpr uint64_t seed = 1, first_stamp = 1;
    const Schema schema;
    JobBuilder builder(schema, seed, first_stamp);
    std::cout << std::boolalpha;
    for (uint32_t index = 0; index < std::stoul(argv[2]); index++) {
        const JobSpec spec = workload->plan_job(index, seed, player_count);
        const bench_job &job = builder.build(spec);
        std::cout << '[' << spec.is_read() << ',' << job.transaction << ','
                  << builder.get_result_row_count() << ",[";
        for (size_t i = 0; i < job.call_count; i++) {
            std::cout << (i ? "," : "");
            print_call(job.calls[i]);
        }
        std::cout << "]]\n";
    }
}
