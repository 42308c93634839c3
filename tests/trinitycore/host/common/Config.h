#pragma once

#include <map>
#include <string>

struct ConfigMgr {
#ifdef HOST_azerothcore
    template <typename T>
    T GetOption(std::string const& key, T const& fallback, bool /*showLogs*/) const {
#else
    std::string GetStringDefault(std::string const& key, std::string const& fallback,
                                 bool /*quiet*/) const {
#endif
        return Values.contains(key) ? Values.at(key) : fallback;
    }

    std::map<std::string, std::string> Values;
};

extern ConfigMgr* const sConfigMgr;
