#include <asyncpool.hpp>
#include <iostream>

int main(int, char **argv) {
    apool::Pool db(argv[1]);
    db.async_query("SELECT CONCAT('hello, ', ?)", "world", [](apool::Result &result) {
        for (const std::string &greeting : result.rows<std::string>()) std::cout << greeting << '\n';
    });
    db.close();
}
