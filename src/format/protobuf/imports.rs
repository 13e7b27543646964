//! The files that a Confluent registry lets a schema import without a reference, apart from `google/protobuf`.

/// The file's source. Only names and numbers matter for reading, so that is all that these have.
pub(super) fn built_in(name: &str) -> Option<String> {
    const GOOGLE: &str = "package google.type;";
    let (head, body) = match name {
        // It declares only options, and those are ignored.
        "confluent/meta.proto" => ("package confluent;", ""),
        "confluent/type/decimal.proto" => {
            ("package confluent.type;", "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }")
        }
        "confluent/type/variant.proto" => {
            ("package confluent.type;", "message Variant { bytes metadata = 1; bytes value = 2; }")
        }
        "google/type/date.proto" => (GOOGLE, "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
        "google/type/datetime.proto" => (
            "package google.type; import 'google/protobuf/duration.proto';",
            "message TimeZone { string id = 1; string version = 2; }
             message DateTime {
               int32 year = 1; int32 month = 2; int32 day = 3;
               int32 hours = 4; int32 minutes = 5; int32 seconds = 6; int32 nanos = 7;
               oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; }
             }",
        ),
        "google/type/timeofday.proto" => {
            (GOOGLE, "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }")
        }
        "google/type/interval.proto" => (
            "package google.type; import 'google/protobuf/timestamp.proto';",
            "message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }",
        ),
        "google/type/color.proto" => (
            "package google.type; import 'google/protobuf/wrappers.proto';",
            "message Color { float red = 1; float green = 2; float blue = 3; google.protobuf.FloatValue alpha = 4; }",
        ),
        "google/type/decimal.proto" => (GOOGLE, "message Decimal { string value = 1; }"),
        "google/type/money.proto" => {
            (GOOGLE, "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }")
        }
        "google/type/fraction.proto" => (GOOGLE, "message Fraction { int64 numerator = 1; int64 denominator = 2; }"),
        "google/type/latlng.proto" => (GOOGLE, "message LatLng { double latitude = 1; double longitude = 2; }"),
        "google/type/quaternion.proto" => {
            (GOOGLE, "message Quaternion { double x = 1; double y = 2; double z = 3; double w = 4; }")
        }
        "google/type/expr.proto" => (
            GOOGLE,
            "message Expr { string expression = 1; string title = 2; string description = 3; string location = 4; }",
        ),
        "google/type/phone_number.proto" => (
            GOOGLE,
            "message PhoneNumber {
               message ShortCode { string region_code = 1; string number = 2; }
               oneof kind { string e164_number = 1; ShortCode short_code = 2; }
               string extension = 3;
             }",
        ),
        "google/type/postal_address.proto" => (
            GOOGLE,
            "message PostalAddress {
               int32 revision = 1; string region_code = 2; string language_code = 3; string postal_code = 4;
               string sorting_code = 5; string administrative_area = 6; string locality = 7; string sublocality = 8;
               repeated string address_lines = 9; repeated string recipients = 10; string organization = 11;
             }",
        ),
        "google/type/dayofweek.proto" => {
            return enumeration(
                "DayOfWeek",
                "DAY_OF_WEEK_UNSPECIFIED MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY",
            );
        }
        "google/type/month.proto" => {
            let symbols = "MONTH_UNSPECIFIED JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER \
                           NOVEMBER DECEMBER";
            return enumeration("Month", symbols);
        }
        "google/type/calendar_period.proto" => {
            return enumeration(
                "CalendarPeriod",
                "CALENDAR_PERIOD_UNSPECIFIED DAY WEEK FORTNIGHT MONTH QUARTER HALF YEAR",
            );
        }
        _ => return None,
    };
    Some(format!("syntax = 'proto3'; {head} {body}"))
}

/// One of `google.type`, whose symbols count from 0.
fn enumeration(name: &str, symbols: &str) -> Option<String> {
    let values: String = symbols.split(' ').zip(0..).map(|(symbol, number)| format!("{symbol} = {number}; ")).collect();
    Some(format!("syntax = 'proto3'; package google.type; enum {name} {{ {values}}}"))
}
