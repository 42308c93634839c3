#include "MySQLConnection.h"

#include <algorithm>

MySQLConnectionInfo::MySQLConnectionInfo(std::string_view info) {
    auto const separatorCount = std::count(info.begin(), info.end(), ';');
    if (separatorCount != 4 && separatorCount != 5)
        return;
    for (std::string* field : {&host, &port_or_socket, &user, &password, &database, &ssl}) {
        std::size_t const end = std::min(info.find(';'), info.size());
        *field = info.substr(0, end);
        info.remove_prefix(std::min(end + 1, info.size()));
    }
}

MySQLConnection::~MySQLConnection() = default;

void MySQLConnection::PrepareStatement(uint32 index, std::string_view sql, ConnectionFlags) {
    if (index >= m_stmts.size())
        m_stmts.resize(index + 1);
    m_stmts[index] = sql;
}
