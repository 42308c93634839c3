#pragma once

#include "DatabaseWorkerPool.h"
#include "Field.h"
#include "Implementation/CharacterDatabase.h"

// clang-format off
@API@ extern DatabaseWorkerPool<CharacterDatabaseConnection> CharacterDatabase;
// clang-format on
