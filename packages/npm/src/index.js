const { findBinary } = require("./binary.js");
const { ReplyError } = require("./connection.js");
const { SearchFailure, hunt, prove, replay } = require("./search.js");
const { Server } = require("./server.js");

module.exports = { ReplyError, SearchFailure, Server, findBinary, hunt, prove, replay };
